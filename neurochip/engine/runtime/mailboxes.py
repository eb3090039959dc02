"""The lock-free protocol by which the stepping thread offers partitions to helper threads.

Each partition has a mailbox of one cache line. The stepping thread offers a task in it, and runs
the task itself unless a helper claims it first. A step therefore never waits for an absent helper.
"""

import platform
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from neurochip.common.jit import kernel, stage
from neurochip.engine.runtime.intrinsics import call_function, flush_denormals
from neurochip.engine.runtime.ir_values import INT, call_llvm

MAILBOX_WORDS = 16  # two cache lines, since processors prefetch lines in pairs
STATE, FUNCTION, FRAME, RESULT = range(4)  # RESULT is the first kernel to run, until it is DONE
DONE, OFFERED, CLAIMED = range(3)
TASK_WORDS = 3  # the function, the frame, and the kernel at which to resume or COMPLETED
COMPLETED = -1
_MAX_IDLE_POLLS = 20_000  # from 0.1 to 1 ms, depending on the processor


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, data = signature.args[0], arguments[0]
    if isinstance(array_type, types.Array):
        data = context.make_array(array_type)(context, builder, data).data
    return builder.gep(data, [arguments[1]])


@intrinsic
def _load_acquire(typing_context: Any, words: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, signature, arguments)
        return builder.load_atomic(address, "acquire", 8)

    return types.int64(words, types.int64), generate_code


@intrinsic
def _store_release(typing_context: Any, words: Any, index: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, signature, arguments)
        builder.store_atomic(arguments[2], address, "release", 8)

    return types.void(words, types.int64, types.int64), generate_code


@intrinsic
def _try_claim(typing_context: Any, words: Any, index: Any) -> Any:
    """Atomically change a state from OFFERED to CLAIMED, and return whether it was OFFERED."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, signature, arguments)
        result = builder.cmpxchg(address, INT(OFFERED), INT(CLAIMED), "acq_rel", "acquire")
        return builder.extract_value(result, 1)

    return types.boolean(words, types.int64), generate_code


@intrinsic
def _pause_processor(typing_context: Any) -> Any:
    """Tell an x86 processor that this is a spin loop, which frees its sibling hyperthread."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if platform.machine().lower() in ("x86_64", "amd64"):
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])

    return types.void(), generate_code


@stage
def _run_if_offered(mailboxes: Any, base: int) -> bool:
    if _load_acquire(mailboxes, base + STATE) != OFFERED or not _try_claim(mailboxes, base + STATE):
        return False
    arguments = mailboxes[base + FRAME], mailboxes[base + RESULT]
    mailboxes[base + RESULT] = call_function(mailboxes[base + FUNCTION], np.int64, arguments)
    _store_release(mailboxes, base + STATE, DONE)
    return True


@stage
def run_partitions(tasks: Any, partition_count: int, mailboxes: Any) -> int:
    """Run each partition's step function. Return 1 if one has paused at a full buffer, or 0."""
    for index in range(1, partition_count):
        task, base = TASK_WORDS * index, MAILBOX_WORDS * index
        if tasks[task + 2] != COMPLETED:
            mailboxes[base + FUNCTION], mailboxes[base + FRAME] = tasks[task], tasks[task + 1]
            mailboxes[base + RESULT] = tasks[task + 2]
            _store_release(mailboxes, base + STATE, OFFERED)
    if tasks[2] != COMPLETED:
        tasks[2] = call_function(tasks[0], np.int64, (tasks[1], tasks[2]))
    for index in range(1, partition_count):
        _run_if_offered(mailboxes, MAILBOX_WORDS * index)
    is_paused = tasks[2] != COMPLETED
    for index in range(1, partition_count):
        task, base = TASK_WORDS * index, MAILBOX_WORDS * index
        if tasks[task + 2] != COMPLETED:
            while _load_acquire(mailboxes, base + STATE) != DONE:
                _pause_processor()
            tasks[task + 2] = mailboxes[base + RESULT]
            is_paused |= tasks[task + 2] != COMPLETED
    if is_paused:
        return 1
    for index in range(partition_count):
        tasks[TASK_WORDS * index + 2] = 0
    return 0


@kernel
def serve_partition(mailboxes: Any, index: int, max_task_count: int) -> int:
    """Run the tasks that are offered to partition `index`, until none comes. Return their count."""
    was_flushing = flush_denormals(True)
    task_count = idle_polls = 0
    while task_count < max_task_count and idle_polls < _MAX_IDLE_POLLS:
        if _run_if_offered(mailboxes, MAILBOX_WORDS * index):
            task_count, idle_polls = task_count + 1, 0
        else:
            idle_polls += 1
            _pause_processor()
    flush_denormals(was_flushing)
    return task_count
