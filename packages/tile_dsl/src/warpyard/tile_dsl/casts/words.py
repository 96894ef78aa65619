"""Straight-line CUDA C++ over a bit stream held in the 32-bit words `in[0]`, `in[1]`, ..."""

_CONSTRAINTS = {"unsigned": "r", "int": "r", "unsigned short": "h", "float": "f", "double": "d"}


def hex32(value: int) -> str:
    return f"0x{value:08x}u"


def both_halves(value: int) -> int:
    return value << 16 | value


class Words:
    """Collects statements. Asking for the same value twice computes it once."""

    def __init__(self, stream_bits: int) -> None:
        self.lines: list[str] = []
        self._word_count = -(-stream_bits // 32)
        self._known: dict[str, str] = {}
        self._windows = [32 * word for word in range(self._word_count)]

    def _define(self, statement: str) -> str:
        if statement not in self._known:
            self._known[statement] = f"v{len(self._known)}"
            self.lines.append(statement.replace("@", self._known[statement]))
        return self._known[statement]

    def let(self, expression: str, ctype: str = "unsigned") -> str:
        return self._define(f"const {ctype} @ = {expression};")

    def ptx(self, opcode: str, *operands: str | int, ctype: str = "unsigned", takes: str = "r", tail: str = "") -> str:
        """One instruction. `takes` is the constraint of its operands, and `tail` is text after them."""
        places = ", ".join(f"%{at}" for at in range(len(operands) + 1))
        return self.asm(f"{opcode} {places}{tail};", *operands, ctype=ctype, takes=takes)

    def asm(self, text: str, *operands: str | int, ctype: str = "unsigned", takes: str = "r") -> str:
        """Any PTX, in which `%0` is the result."""
        inputs = ", ".join(f'"{takes}"({hex32(x) if isinstance(x, int) else x})' for x in operands)
        result = f'"={_CONSTRAINTS.get(ctype, "l")}"(@)'
        return self._define(f'{ctype} @; asm("{text}" : {result} : {inputs});')

    def and_xor(self, value: str, mask: int, other: str | int) -> str:
        """`value & mask ^ other` as one instruction; 0x6a is that formula on the columns 0xf0, 0xcc and 0xaa."""
        return self.ptx("lop3.b32", value, mask, other, tail=", 0x6a")

    def window(self, start: int) -> str:
        """Stream bits `start` to `start + 31`. Those outside the stream are undefined."""
        word, shift = divmod(start, 32)
        if shift == 0:
            return f"in[{word}]"
        if word < 0:
            return self.let(f"in[0] << {-start}")
        if word + 1 == self._word_count:
            return self.let(f"in[{word}] >> {shift}")
        return self.let(f"__funnelshift_r(in[{word}], in[{word + 1}], {shift})")

    def field(self, start: int, width: int, signed: bool) -> str:
        """`width` bits of the stream, extended to 32."""
        word, shift = divmod(start, 32)
        source, shift = (f"in[{word}]", shift) if shift + width <= 32 else (self.window(start), 0)
        if width == 32:
            return f"(int){source}" if signed else source
        if signed:
            return self.let(f"(int)({source} << {32 - shift - width}) >> {32 - width}", "int")
        return self.let(f"{source} >> {shift} & {hex32((1 << width) - 1)}")

    def _locate(self, start: int, width: int, offsets: range) -> tuple[str, int, int]:
        """(window, byte, offset): the field lies `offset` bits into the 16 that begin at this byte of the window."""
        while True:
            for window in self._windows:
                for offset in reversed(offsets):
                    byte, misaligned = divmod(start - offset - window, 8)
                    if not misaligned and window <= start <= window + 32 - width:
                        return self.window(window), byte, offset
            self._windows.append(start - offsets[0] % 8)

    def pair(self, starts: tuple[int, int], width: int, offsets: range) -> tuple[str, int, int]:
        """Two fields in the two halves of a word, amid undefined bits, and the offset of each within its half.

        `prmt` moves whole bytes only, so a field can land at an offset that equals its position modulo 8. Where no
        such offset is allowed, it is taken from a shifted copy of the stream, which later fields then share.
        """
        (low, low_byte, low_at), (high, high_byte, high_at) = (self._locate(at, width, offsets) for at in starts)
        picks = [low_byte % 4, (low_byte + 1) % 4, 4 + high_byte % 4, 4 + (high_byte + 1) % 4]
        selector = sum(pick << 4 * at for at, pick in enumerate(picks))
        return self.ptx("prmt.b32", low, high, tail=f", 0x{selector:04x}"), low_at, high_at
