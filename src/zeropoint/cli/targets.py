"""`zeropoint targets`."""

from zeropoint.cli import options
from zeropoint.cli.output import print_json, print_table


def targets(as_json: options.Json = False) -> None:
    """List the instruction sets, which of them this CPU can run, and which one `host` picks.

    `zeropoint export` compiles for any of them.
    """
    from zeropoint.codegen.targets import TARGETS, missing_features, named_target

    host = named_target("host")
    missing = {name: missing_features(target) for name, target in TARGETS.items()}
    if as_json:
        described = [
            {
                "name": name,
                "vector_bits": target.vector_bits,
                "registers": target.registers,
                "features": target.features,
                "runnable": not missing[name],
                "missing": missing[name],
            }
            for name, target in TARGETS.items()
        ]
        print_json({"host": host.name, "targets": described})
        return

    def verdict(name: str) -> str:
        if missing[name]:
            return f"no: it lacks {', '.join(missing[name])}"
        return "yes, and host picks it" if name == host.name else "yes"

    rows = [[name, f"{t.registers} x {t.vector_bits} bits", verdict(name)] for name, t in TARGETS.items()]
    print_table([["target", "registers", "runs on this CPU"], *rows], "<<<")
