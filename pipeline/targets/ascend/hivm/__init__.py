"""Runs HIVM, the final IR of Huawei's compiler, and traces what it asks of each pipe.

Library routines follow their source in AscendNPU-IR, under bishengir/lib/Template: release 1.2.0
for a2a3, and commit 52f96a13 for A5, whose source that release lacks.
"""
