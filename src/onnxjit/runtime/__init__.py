"""What a compiled program needs in order to run. Nothing here imports the compiler."""
