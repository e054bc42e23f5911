from rayrec.cli.commands import main

main()
