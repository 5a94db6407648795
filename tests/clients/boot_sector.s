# A guest for QEMU, in one sector. It shows each character that it gets, and keeps them all from address 0x8000.
# F1 and F2 change the screen's size, and fill it with colours.
        .code16
        .intel_syntax noprefix

        xor ax, ax
        mov ds, ax
        mov di, 0x8000
        mov si, offset greeting
greet:  lodsb
        call show
        test al, al
        jnz greet

next:   mov ah, 0x10
        int 0x16
        mov cx, 1000            # No multiple of 16, which is the width of QEMU's tiles.
        mov bp, 600
        cmp ax, 0x3b00
        je resize
        mov cx, 1920
        mov bp, 1080
        cmp ax, 0x3c00
        je resize
        mov [di], al
        inc di
        call show
        jmp next

show:   pusha
        mov ah, 0x0e
        mov bx, 7
        int 0x10
        popa
        ret

# Sets a register of the display adapter, from the low 16 bits of a value.
        .macro set register, value
        mov dx, 0x1ce
        mov ax, \register
        out dx, ax
        inc dx
        mov ax, \value
        out dx, ax
        .endm

resize: pusha
        set 4, 0                # Off.
        set 1, cx
        set 2, bp
        set 3, 32               # Bits a pixel.
        set 4, 1                # On.
        push 0xa000
        pop es
        xor bx, bx
bank:   set 5, bx               # Which 64 KiB of the screen the window shows.
        movzx eax, bx
        imul eax, eax, 0x0b2f05
        add eax, 0xc04010
        xor di, di
        mov cx, 0x4000
        rep stosd
        inc bx
        cmp bx, 16
        jb bank
        popa
        mov byte ptr [di], '+'  # Tells the test that the picture is whole.
        inc di
        jmp next

greeting:
        .asciz "Type here: "
        .org 510
        .word 0xaa55
