"""The kinds of accelerator. Another one is a new row: jobs' agents are handed theirs as data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Vendor:
    masks: tuple[str, ...]
    """The first filters the node's devices. The others, by precedence, index what it leaves."""
    container_flag: str
    """Apptainer's, to bring in the host's driver."""
    kubernetes_resource: str
    kubernetes_slices: str | None
    """Before a slice's profile, its resource."""
    kubernetes_label: str
    """Of nodes, with the device's model."""
    device_files: str
    """One for each device of a host."""
    libraries: tuple[str, ...]
    """The driver's API, by name or by pattern. `{site}` is the environment's site-packages."""
    calls: tuple[str, str, str, str]
    """Its functions that start it, count devices, get one, and open a context there."""


VENDORS = {
    "nvidia": Vendor(
        masks=("CUDA_VISIBLE_DEVICES",),
        container_flag="--nv",
        kubernetes_resource="nvidia.com/gpu",
        kubernetes_slices="nvidia.com/mig-",
        kubernetes_label="nvidia.com/gpu.product",
        device_files="/dev/nvidia[0-9]*",
        libraries=("libcuda.so.1",),
        calls=("cuInit", "cuDeviceGetCount", "cuDeviceGet", "cuDevicePrimaryCtxRetain"),
    ),
    "amd": Vendor(
        masks=(
            "ROCR_VISIBLE_DEVICES",
            "HIP_VISIBLE_DEVICES",
            "CUDA_VISIBLE_DEVICES",
            "GPU_DEVICE_ORDINAL",
        ),
        container_flag="--rocm",
        kubernetes_resource="amd.com/gpu",
        kubernetes_slices=None,
        kubernetes_label="amd.com/gpu.product-name",
        device_files="/sys/bus/pci/drivers/amdgpu/*/drm/renderD*",
        libraries=(
            "libamdhip64.so",
            *(f"libamdhip64.so.{major}" for major in (7, 6, 5)),
            "$ROCM_PATH/lib/libamdhip64.so*",
            "/opt/rocm/lib/libamdhip64.so*",
            "{site}/*/lib/libamdhip64.so*",
        ),
        calls=("hipInit", "hipGetDeviceCount", "hipDeviceGet", "hipDevicePrimaryCtxRetain"),
    ),
}
ALL_MASKS = tuple(dict.fromkeys(mask for vendor in VENDORS.values() for mask in vendor.masks))
NO_DEVICES = {vendor.masks[0]: "" for vendor in VENDORS.values()}
