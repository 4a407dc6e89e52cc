"""Reading users' images, folders and label lists."""
