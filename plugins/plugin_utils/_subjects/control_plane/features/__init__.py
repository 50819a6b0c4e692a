"""What Kubespray's variables want of a component. Each file has the parsers of its variables, and `wanted`."""
