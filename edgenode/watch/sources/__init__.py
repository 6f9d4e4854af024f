"""Where frames come from: streams, snapshot cameras, camera devices, video files and folders of photos."""
