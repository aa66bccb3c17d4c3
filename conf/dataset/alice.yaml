# Alice's Adventures in Wonderland, from Project Gutenberg.
source: https://www.gutenberg.org/cache/epub/11/pg11.txt
# The article's passage. The file's header changes over time, so no token offset finds it.
start_at: " stay!” sighed the Lory"
