from platelog.cli import main

main()
