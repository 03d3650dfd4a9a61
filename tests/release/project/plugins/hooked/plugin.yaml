name: hooked
