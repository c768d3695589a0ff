from shiftbook.cli import main

main()
