"""What a classifier answers with: plain data that shows itself as text and as HTML."""
