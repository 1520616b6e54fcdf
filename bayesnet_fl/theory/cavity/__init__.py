"""The cavity theory: one neuron, in the field and the reaction of all the others."""
