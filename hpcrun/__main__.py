from hpcrun.cli.main import main

main(prog_name="hpcrun")
