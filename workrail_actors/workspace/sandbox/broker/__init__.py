"""The broker: the process that runs a sandbox under sandlock and makes system calls for it.

Landlock can only grant a whole folder tree, and controls neither file modes nor network addresses.
So the command is granted less than its bounds allow, and the broker supplies the rest. It
intercepts a system call, copies the arguments, checks the copy against the bounds, and makes the
call itself. A call that it passes on to the kernel is still subject to Landlock.
"""
