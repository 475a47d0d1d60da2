from loaderbench.cli.main import main

main()
