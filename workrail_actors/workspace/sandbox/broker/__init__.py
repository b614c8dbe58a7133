"""The process that runs one command under sandlock, and acts for it.

Landlock can only open a folder together with all that is below it, and knows neither file modes
nor addresses. So it grants less than the bounds allow, and the broker makes up the difference:
it is handed the command's system calls, checks its own copy of their arguments, and makes the call
itself. Whatever it passes back to the kernel is still refused by Landlock.
"""
