import keras


class Doubling(keras.layers.Layer):
    def call(self, inputs):
        return inputs * 2


class CosineHead(keras.layers.Layer):
    def __init__(self, classes, **options):
        super().__init__(**options)
        self.classes = classes

    def build(self, shape):
        self.centres = self.add_weight((shape[-1], self.classes))

    def call(self, features):
        return keras.ops.normalize(features) @ keras.ops.normalize(self.centres, axis=0)


@keras.saving.register_keras_serializable()
def softened(values):
    return keras.ops.tanh(values / 2)
