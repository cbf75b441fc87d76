"""The one reader each of images, tables and folders, and what users' arguments mean."""
