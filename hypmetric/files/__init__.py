"""Files: where they live, our stored formats, folders of images, and text."""
