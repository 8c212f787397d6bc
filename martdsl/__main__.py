from martdsl.cli import main

main()
