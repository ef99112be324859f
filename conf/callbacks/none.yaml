# Lightning callbacks by any name, each with a _target_ and its arguments.
{}
