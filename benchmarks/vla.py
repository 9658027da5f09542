"""Fine-tuning beside LeRobot: speed, forgetting, and demonstrations like a person's."""

import harness
from vla_parts import continual, humanlike, step, whole_run

STUDIES = {
    "step": harness.Study(step.run, step.figures),
    "run": harness.Study(whole_run.run, whole_run.figures),
    "continual": harness.Study(continual.run, continual.figures),
    "humanlike": harness.Study(humanlike.run, humanlike.figures),
}

if __name__ == "__main__":
    harness.main_of_studies("vla", __doc__, STUDIES)
