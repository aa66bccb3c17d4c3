# Through the Looking-Glass, from Project Gutenberg, after its header.
source: https://www.gutenberg.org/cache/epub/12/pg12.txt
start_at: One thing was certain
