"""Calls ./kernel.so from many threads at once, for `run_contended`.

Reads the number of workgroups and each thread's arguments, in which a bytearray is a result.
Writes the distinct results of each thread. ctypes releases the GIL during a call.
"""

import ctypes
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

# Of CPU time in each thread: several time slices, so that even on one core a thread is preempted
# while it holds a slot.
BUSY_S = 0.03


def c_arguments(value):
    if isinstance(value, int | float):
        return [ctypes.c_size_t(value) if isinstance(value, int) else ctypes.c_float(value)]
    buffer = (ctypes.c_char * len(value)).from_buffer(value) if type(value) is bytearray else value
    return [buffer, ctypes.c_size_t(0)]


def main():
    workgroups, calls = pickle.load(sys.stdin.buffer)
    kernel, start = ctypes.CDLL("./kernel.so").kernel, threading.Barrier(len(calls))

    def repeat(values):
        arguments, distinct = [x for value in values for x in c_arguments(value)], set()
        start.wait()
        while not distinct or time.thread_time() < BUSY_S:
            for workgroup in range(workgroups):
                kernel(*arguments, ctypes.c_size_t(workgroup), ctypes.c_size_t(workgroups))
            distinct.add(tuple(bytes(x) for x in values if type(x) is bytearray))
        return distinct

    with ThreadPoolExecutor(len(calls)) as pool:
        pickle.dump(list(pool.map(repeat, calls)), sys.stdout.buffer)


if __name__ == "__main__":
    main()
