"""The `snapshot` command."""

from shiftbook.cli.options import FROM_SETTINGS, Target
from shiftbook.cli.output import Output, write
from shiftbook.cli.source import Context, Exclude, From, no_cycle_collection, read
from shiftbook.errors import BadInput
from shiftbook.runtime import console
from shiftbook.text import plural


def snapshot(
    *,
    output: Output = None,
    paths: From = None,
    exclude: Exclude = None,
    context: Context = None,
    target: Target = FROM_SETTINGS,
) -> None:
    """Save what the audit reads. It holds no Secret, env value or argument."""
    from shiftbook.inputs.snapshot_file import snapshot_file

    with no_cycle_collection():
        objects = read(paths, exclude, context, target.settings(), with_groups=True)
        if not (objects.by_kind or objects.unread or objects.not_judged):
            raise BadInput("The input has nothing that Shiftbook reads.")
        write(snapshot_file(objects), output)
    for part, why in objects.unread.items():
        console.tell(f"Not read: {part}. {why}", "yellow")
    console.tell(f"Saved {plural(len(objects.nodes), 'node')} and {plural(len(objects.pods), 'pod')}.")
