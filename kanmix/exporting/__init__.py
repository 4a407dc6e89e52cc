"""What an exported file holds, and writing and reading one."""

#: A file holds its metadata under this key, as JSON.
METADATA_KEY = "kanmix"
#: The newest that this kanmix reads. Raise it when an older one would misread the metadata.
METADATA_VERSION = 2
