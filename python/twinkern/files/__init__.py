"""Reading and writing users' files. Each format's library is imported when it is first needed."""
