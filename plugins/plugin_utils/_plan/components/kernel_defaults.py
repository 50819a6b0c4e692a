"""With protectKernelDefaults the kubelet does not set these sysctls, but exits if they differ."""

from .kubelet_settings import Settings

SETTING = ("protectKernelDefaults",)
FILE = "/etc/sysctl.d/91-slotwise-kubelet.conf"
SYSCTLS = {
    "vm.overcommit_memory": "1",
    "vm.panic_on_oom": "0",
    "kernel.panic": "10",
    "kernel.panic_on_oops": "1",
    "kernel.keys.root_maxkeys": "1000000",
    "kernel.keys.root_maxbytes": "25000000",
}
TEXT = "# Written by slotwise.kube for protectKernelDefaults.\n" + "".join(
    f"{name} = {value}\n" for name, value in SYSCTLS.items()
)


def are_protected(settings: Settings) -> bool:
    return settings.get(SETTING) in (True, "true")
