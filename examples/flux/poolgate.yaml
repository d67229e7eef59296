# The chart's values. `--config` finds the config in them.
config:
  plugins:
    - name: pod-security
    - name: images
      args: {allow: ["*.registry.example"]}
    - name: quota
