"""The Philox streams of Ascend and NVIDIA devices."""
