def sgx_machine(root, sizes=(2**20, 2**20), nodes=("sgx_enclave", "sgx_provision")):
    """A made-up /sys and /dev, with this many bytes of EPC on each NUMA node."""
    (root / "dev").mkdir(parents=True, exist_ok=True)
    for name in nodes:
        (root / "dev" / name).touch()
    for number, size in enumerate(sizes):
        folder = root / f"sys/devices/system/node/node{number}/x86"
        folder.mkdir(parents=True)
        (folder / "sgx_total_bytes").write_text(f"{size}\n")
    return root
