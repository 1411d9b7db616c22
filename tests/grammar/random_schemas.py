"""Seeded schemas, each with a function that makes documents for it."""

import random

KEYS = ["id", "name", "größe", "名前", "a b", 'q"uote', "a/b", "items", "type", "x", "🙂", "tab\t"]
CHARACTERS = 'abcXYZ 019_"\\/\n\t\x01\x7féß漢字🙂\u2028{}[],:'
PATTERNS = {
    r"^[a-z]+$": ["a", "hello"],
    r"^[A-Z]{2}-[0-9]{3,5}$": ["AB-123", "ZZ-00000"],
    r"^(cat|dog)s?$": ["cat", "dogs"],
    r"ab+c": ["abc", 'x"abbbc\n🙂'],
    r"^#[0-9a-fA-F]{6}$": ["#00ffAA"],
    r"^[а-яё]{2,6}$": ["да", "ёжик"],
    r'^[^"]*"[^"]*$': ['a"b', '"', 'é\\"\n'],
    r"^[😀-🙏]{1,3}$": ["🙂", "😀🙏"],
    r"^x|y$": ["xab", "aby"],
    r"^(?!\.)(?!.*\.\.)[a-c.]{1,8}$": ["a.b", "abc."],
    r"^\+?[1-9][0-9]{1,14}$": ["+4930123", "12"],
}
FORMATS = {
    "date": ["2024-02-29", "1999-12-31", "2000-02-29"],
    "date-time": ["2024-01-31T23:59:59Z", "2031-06-30T00:00:00.125+05:30"],
    "time": ["08:30:00Z"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000"],
    "ipv4": ["192.0.2.255"],
    "ipv6": ["2001:db8::1", "::", "1:2:3:4:5:6:7:8"],
    "email": ["first.last+tag@example.org"],
    "uri": ["https://example.org:8080/a/b%20c?d=e#f", "urn:isbn:0451450523"],
}
CONSTANTS = [None, True, 0, -7, 2.5, "red", 'a"\\b', "日本", "", [1, "x"], {"k": [None]}]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.definitions = {}

    def document_schema(self):
        schema, sample = self.random.choice([self.object, self.object, self.any_of, self.tree])(3)
        return {**schema, "$defs": self.definitions}, sample

    def schema(self, depth):
        leaves = [self.integer, self.number, self.string, self.pattern, self.format, self.enum]
        nested = [self.object, self.array, self.tuple, self.mapping, self.any_of, self.one_of]
        nested += [self.all_of, self.reference, self.tree, self.nullable]
        return self.random.choice(leaves + nested if depth > 0 else leaves)(depth - 1)

    def some(self, **keywords):
        return {name: value for name, value in keywords.items() if self.random.random() < 0.6}

    def bounds(self, low, high):
        lower = self.random.choice(["minimum", "exclusiveMinimum"])
        upper = self.random.choice(["maximum", "exclusiveMaximum"])
        return self.some(**{lower: low, upper: high})

    def integer(self, _):
        low = self.random.randint(-(10 ** self.random.randint(0, 18)), 1000)
        step = self.random.choice([1, 1, 1, 3, 10])
        high = low + 2 * step + 10 ** self.random.randint(0, 18)
        schema = {"type": "integer", **self.bounds(low, high)}
        if step > 1:
            schema["multipleOf"] = step
        return schema, lambda: self.random.randint(low + step, high - 1) // step * step

    def number(self, _):
        low = round(self.random.uniform(-200, 100), self.random.randint(0, 3))
        high = low + self.random.choice([0.5, 1, 99.99, 1e6])
        schema = {"type": "number", **self.bounds(low, high)}
        return schema, lambda: self.random.uniform(low, high)

    def text(self, least=0, most=8):
        return "".join(self.random.choices(CHARACTERS, k=self.random.randint(least, most)))

    def string(self, _):
        least = self.random.randint(0, 5)
        most = least + self.random.choice([0, 3, 40])
        schema = {"type": "string", "title": "T", **self.some(minLength=least, maxLength=most)}
        return schema, lambda: self.text(least, most)

    def pattern(self, _):
        pattern, texts = self.random.choice(list(PATTERNS.items()))
        lengths = self.some(minLength=min(map(len, texts)), maxLength=max(map(len, texts)))
        return {"type": "string", "pattern": pattern, **lengths}, lambda: self.random.choice(texts)

    def format(self, _):
        name, texts = self.random.choice(list(FORMATS.items()))
        return {"type": "string", "format": name}, lambda: self.random.choice(texts)

    def enum(self, _):
        values = self.random.sample(CONSTANTS, self.random.randint(1, 4))
        schema = {"enum": values} if len(values) > 1 else {"const": values[0]}
        return schema, lambda: self.random.choice(values)

    def nullable(self, depth):
        schema, sample = self.random.choice([self.string, self.integer, self.array])(depth)
        nullable = {**schema, "type": [schema["type"], "null"]}
        return nullable, lambda: self.random.choice([None, sample()])

    def object(self, depth, keys=KEYS, closed=None):
        names = self.random.sample(keys, self.random.randint(1, 4))
        members = {name: self.schema(depth) for name in names}
        required = [name for name in names if self.random.random() < 0.6]
        properties = {name: member[0] for name, member in members.items()}
        schema = {"type": "object", "properties": properties, "required": required}
        other = None
        if closed is None and self.random.random() < 0.25:
            schema["additionalProperties"], other = self.schema(0)
        elif closed is None:
            schema |= self.some(additionalProperties=False)

        def sample():
            present = [name for name in names if name in required or self.random.random() < 0.5]
            extra = {names[0] + "é": other()} if other else {}
            return {name: members[name][1]() for name in present} | extra

        return schema, sample

    def mapping(self, depth):
        value, sample = self.schema(depth)
        schema = {"type": "object", "additionalProperties": value}
        schema |= self.some(minProperties=1, maxProperties=3, propertyNames={"maxLength": 8})
        return schema, lambda: {self.text(): sample() for _ in range(self.random.randint(1, 3))}

    def array(self, depth):
        item, sample = self.schema(depth)
        least = self.random.randint(0, 2)
        most = least + self.random.randint(0, 2)
        schema = {"type": "array", "items": item, **self.some(minItems=least, maxItems=most)}
        return schema, lambda: [sample() for _ in range(self.random.randint(least, most))]

    def tuple(self, depth):
        items = [self.schema(depth) for _ in range(self.random.randint(1, 3))]
        schema = {"type": "array", "prefixItems": [item[0] for item in items]}
        schema |= self.some(items=False, minItems=len(items))
        return schema, lambda: [item[1]() for item in items]

    def any_of(self, depth):
        options = [self.schema(depth) for _ in range(self.random.randint(2, 3))]
        return {"anyOf": [each[0] for each in options]}, lambda: self.random.choice(options)[1]()

    def one_of(self, depth):
        options = [self.object(depth) for _ in range(2)]
        for kind, (schema, _) in enumerate(options):
            schema["properties"] = {"kind": {"const": kind}, **schema["properties"]}
            schema["required"] = ["kind", *schema["required"]]

        def sample():
            kind = self.random.randrange(2)
            return {"kind": kind, **options[kind][1]()}

        return {"oneOf": [each[0] for each in options]}, sample

    def all_of(self, depth):
        first, second = (self.object(depth, keys, closed=False) for keys in (KEYS[:6], KEYS[6:]))
        return {"allOf": [first[0], second[0]]}, lambda: first[1]() | second[1]()

    def define(self, schema):
        name = f"D{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def reference(self, depth):
        schema, sample = self.schema(depth)
        return self.define(schema), sample

    def tree(self, depth):
        value, sample = self.schema(min(depth, 1))
        node = {"type": "object", "required": ["value"], "additionalProperties": False}
        reference = self.define(node)
        node["properties"] = {"value": value, "children": {"type": "array", "items": reference}}

        def grow(levels=2):
            children = [grow(levels - 1) for _ in range(self.random.randint(0, levels))]
            return {"value": sample(), **({"children": children} if children else {})}

        return reference, grow
