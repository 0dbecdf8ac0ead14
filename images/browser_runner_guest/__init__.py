"""The sandbox image, the program inside it, and the pipe that both ends speak."""
