from loaderbench.cli import main

main()
