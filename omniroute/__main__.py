from omniroute.cli import main

main()
