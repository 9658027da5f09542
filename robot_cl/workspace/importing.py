"""Runs an import into a workspace, with a progress bar."""

from dataclasses import replace

from robot_cl.core import check_name
from robot_cl.progress import progress_bar
from robot_cl.store.formats.importer import Importer
from robot_cl.store.formats.recording import UnreadableError
from robot_cl.store.formats.source_reader import SourceReader
from robot_cl.workspace.versions import fingerprint
from robot_cl.workspace.workspace import Workspace, check_instruction


def import_source(
    workspace: Workspace,
    reader: SourceReader,
    *,
    task: str | None,
    instruction: str | None,
    force: bool,
) -> Importer:
    """Stores the source's new episodes, and returns the importer, which knows what was done."""
    mapping = reader.mapping
    if task is not None:
        mapping = replace(mapping, task=check_name("task", task))
    if (instruction := instruction or mapping.instruction) is not None:
        mapping = replace(mapping, instruction=check_instruction(instruction))
    name = f"import-{fingerprint(reader.about | {'mapping': repr(mapping)})}"
    with workspace.store.staging(name) as folder:
        importer = Importer(workspace.store, folder, reader.about, mapping, force, reader.warnings)
        with progress_bar("Importing", len(reader.source.recordings), "recordings") as bar:

            def show_episodes(count: int) -> None:
                if count % 50 == 0:  # One bag may hold a day's episodes.
                    bar.set_postfix_str(f"{count} episodes of this one")

            for recording in reader.recordings():
                try:
                    importer.add(recording, show_episodes)
                except UnreadableError as error:
                    reader.warnings.add(recording.name, f"Not imported. {error}")
                bar.set_postfix_str("", refresh=False)
                bar.update()
        if not (importer.new or importer.known or importer.copies):
            raise reader.nothing_to_import()
        importer.commit()
    return importer
