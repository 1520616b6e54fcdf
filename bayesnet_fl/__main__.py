from bayesnet_fl.cli import main

main()
