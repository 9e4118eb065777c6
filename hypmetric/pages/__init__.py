"""What all HTML pages share: the base template, the colours and thumbnails."""
