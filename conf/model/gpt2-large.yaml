id: openai-community/gpt2-large
