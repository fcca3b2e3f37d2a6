"""From typed words to items: by their spelling, by their meaning, and by what others chose after such words."""
