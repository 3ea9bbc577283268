import keras


class Doubling(keras.layers.Layer):
    def call(self, inputs):
        return inputs * 2
