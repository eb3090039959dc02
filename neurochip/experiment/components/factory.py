"""Creates the loop components that a protocol's settings describe."""

from neurochip.body import RateReward
from neurochip.experiment.components.base import LoopComponent, LoopContext
from neurochip.experiment.components.controller import Controller
from neurochip.experiment.components.cursors import Cursor, RateCursor, TorqueCursor
from neurochip.experiment.components.task import TaskComponent
from neurochip.experiment.components.wrist import WristComponent
from neurochip.schema.cursor_settings import WristCursor


def create_components(context: LoopContext) -> list[LoopComponent]:
    """Return the components of `context.protocol`, in the order in which they process a frame."""
    protocol = context.protocol
    components: list[LoopComponent] = []
    if protocol.body is not None:
        components.append(WristComponent(context))
    if protocol.task is not None:
        components.append(TaskComponent(context, create_cursor(context)))
    if protocol.controller is not None:
        components.append(Controller(context))
    return components


def create_cursor(context: LoopContext) -> Cursor:
    """Return the cursor for the task and the `[cursor]` table of `context.protocol`."""
    if isinstance(context.protocol.task, RateReward):
        return RateCursor(context)
    if isinstance(context.protocol.cursor, WristCursor):
        return TorqueCursor(context)
    from neurochip.experiment.components.decoder_cursors import CURSOR_TYPES  # scikit-learn

    return CURSOR_TYPES[context.protocol.cursor.source](context)
