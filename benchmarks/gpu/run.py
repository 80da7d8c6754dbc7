"""Compare enzpy's adjoints of five GPU kernels with hand-written ones: by time on a GPU, and by cost without one."""

import argparse

import costs
import timings
from cases import CASES
from contenders import is_emulated


def usable_cupy():
    try:
        import cupy
    except ImportError:
        return None
    return cupy if cupy.cuda.is_available() else None


def show(table):
    header, *rows = ([str(cell) for cell in row] for row in table)
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def report_times(names, cupy):
    device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.get_device_id())["name"].decode()
    print(f"Both sweeps on {device}, and the ratio to the hand-written adjoint.\n", flush=True)
    times, missing = timings.measure_all(names)
    show(timings.table(times))
    for (name, who), why in missing.items():
        print(f"{name}, {who}: {why}")
    if any(who == "kernels" for _, who in missing):
        raise SystemExit(1)


def report_costs(names, arch, cupy):
    counted = ", and an emulator's counts" if cupy else ""
    print(f"There is no GPU, so nothing is timed. These are ptxas's figures for {arch}{counted}.\n", flush=True)
    show(costs.table(names, arch, cupy))
    print(f"\nGradients checked: {'all, in emulation' if cupy else 'those of enzpy, on the CPU'}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), help="the kernels to run")
    parser.add_argument("--arch", default="sm_90", help="what ptxas assembles for when there is no GPU")
    options, cupy = parser.parse_args(), usable_cupy()
    if cupy is None or is_emulated(cupy):
        report_costs(options.only, options.arch, cupy)
    else:
        report_times(options.only, cupy)


if __name__ == "__main__":
    main()
