"""`kanmix predict`: running a trained or an exported model on image files."""
