"""What a classifier answers with. Each is plain data that can print itself."""
