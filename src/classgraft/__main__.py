from classgraft.cli import main

main(prog_name="classgraft")
