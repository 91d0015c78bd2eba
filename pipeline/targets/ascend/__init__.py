"""Huawei's Ascend NPUs, without a device. docs/ascend.md says what these targets prove."""
