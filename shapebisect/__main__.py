from shapebisect.cli import main

main()
