from benchmarks.gpu_check.cli import main

main()
