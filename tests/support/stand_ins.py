"""Shell scripts that play a scheduler's commands."""


def stand_ins(lab, witness="$WITNESS", **programs):
    (lab.path / "bin").mkdir(exist_ok=True)
    for name, body in programs.items():
        (lab.path / "bin" / name).write_text(f"#!/bin/sh\necho {name} >> {witness}\n{body}\n")
        (lab.path / "bin" / name).chmod(0o755)
    lab.env["PATH"] = f"{lab.path}/bin:{lab.env['PATH']}"


REQUEUE = ("--requeue-with", 'echo submitted >> "$WITNESS"')
