"""What the gate lets become current, with real rollouts of policies whose success is known."""

from dataclasses import replace

import pytest

import lamp
from high_jump import QUICK, demonstrate, learned
from robot_cl import workflows
from robot_cl.gate.evidence import settle
from robot_cl.store.files import read_record, write_record
from robot_cl.workspace.versions import VersionStore
from robot_cl.workspace.workspace import Workspace

pytestmark = pytest.mark.slow


def slide(workspace):
    """Offers ever lower versions, and returns the first that is not promoted."""
    for height in (0.99, 0.95, 0.91, 0.87, 0.83, 0.79, 0.75, 0.71):
        if not (result := learned(workspace, height)).promoted:
            return height, result
    raise AssertionError("All were promoted.")


def test_small_losses_do_not_add_up(tmp_path):
    height, result = slide(tmp_path)
    [finding] = result.gate.tasks
    assert height > 0.79 and finding.best_version == "v1" != result.gate.compared_with
    assert finding.best > finding.current and "also held to v1" in str(result)


def test_only_promoting_a_refused_version_accepts_its_loss(tmp_path, caplog):
    learned(tmp_path, 0.99)
    workflows.promote(learned(tmp_path, 0.6, gate=False).version, workspace=tmp_path)
    refused = learned(tmp_path, 0.6)
    assert refused.gate.verdict == "refuse" and refused.gate.tasks[0].best_version == "v1"
    workflows.promote(refused.version, workspace=tmp_path)
    assert "On jump, the gate no longer compares with versions before v3" in caplog.text
    equal = learned(tmp_path, 0.6)
    assert equal.promoted and equal.gate.tasks[0].best_version is None


def test_a_version_that_was_rolled_back_is_no_baseline(tmp_path):
    learned(tmp_path, 0.6), learned(tmp_path, 0.99)
    assert workflows.rollback(workspace=tmp_path).current == "v1"
    assert learned(tmp_path, 0.6).promoted


def test_a_gate_record_of_format_1_makes_a_baseline(tmp_path):
    learned(tmp_path, 0.99)
    record = read_record(path := tmp_path / "versions/v1/gate.json")
    del record["setups"], record["tasks"][0]["counts"]
    write_record(path, record)
    workflows.promote(learned(tmp_path, 0.6, gate=False).version, workspace=tmp_path)
    assert learned(tmp_path, 0.6).gate.verdict == "refuse"


def test_a_version_that_fails_at_its_new_task_does_not_replace_a_working_one(tmp_path):
    learned(tmp_path, 0.99)
    keys = demonstrate(tmp_path, 0.99, "vault", "hopeless")
    result = workflows.learn("vault", steps=0, overrides=QUICK[:1], **keys)
    assert {f.task: f.verdict for f in result.gate.tasks}["vault"] == "refuse"
    assert (result.status, result.current) == (3, "v1")


@pytest.mark.parametrize(("height", "verdict"), [(0.9, "pass"), (0.0, "undecided")])
def test_a_first_version_passes_only_if_it_works(tmp_path, height, verdict):
    first = learned(tmp_path, height)
    assert (first.gate.verdict, first.current) == (verdict, "v1")


def test_a_first_version_without_rollouts_is_untested(tmp_path):
    lamp.demonstrate(tmp_path, tasks=["left"])
    first = workflows.learn("left", steps=1, policy="small", workspace=tmp_path)
    assert first.promoted and "is untested" in str(first)
    assert VersionStore(tmp_path).gate_record("v1")["verdict"] == "untested"
    assert "untested" in str(workflows.versions(workspace=tmp_path))


def test_a_loss_is_accepted_by_promotion_and_not_by_a_later_verdict(tmp_path):
    learned(tmp_path, 0.99)
    refused, store = learned(tmp_path, 0.6), VersionStore(tmp_path)
    store.promote_over(refused.version, "v1")  # As when it was judged only once it was current.
    assert learned(tmp_path, 0.6).gate.verdict == "refuse"
    workflows.promote(refused.version, workspace=tmp_path)
    passed = replace(refused.gate, verdict="pass", tasks=[])
    settle(Workspace(tmp_path), store.get(refused.version), passed)
    assert learned(tmp_path, 0.6).promoted


def test_a_real_task_is_learned_where_its_robots_driver_is_not_installed(tmp_path):
    lamp.demonstrate(tmp_path, tasks=["left"])
    (robot := tmp_path / "arm.yaml").write_text("_target_: not_installed.Arm")
    first = workflows.learn("left", steps=1, policy="small", robot=str(robot), workspace=tmp_path)
    assert first.gate.verdict == "untested"
