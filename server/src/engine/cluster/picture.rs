//! A screen's pixels as they arrive, and the PNG that is made of them.

use vnc::Rect;

type Pixel = resize::px::RGB<u8>;

const WIDEST: usize = 1280;
/// So that it has at most 1 MB in Base64, as MCP carries it.
const LARGEST_PNG: usize = 750_000;

#[derive(Default)]
pub(in crate::engine) struct Screen {
    pub width: usize,
    pub height: usize,
    pixels: Vec<Pixel>,
    is_fresh: Vec<bool>,
    /// How many pixels are not.
    stale: usize,
}

pub(in crate::engine) struct Png {
    pub bytes: Vec<u8>,
    pub width: usize,
    pub height: usize,
}

impl Screen {
    pub(super) fn new(width: usize, height: usize) -> Self {
        let size = width * height;
        Self { width, height, pixels: vec![Pixel::default(); size], is_fresh: vec![false; size], stale: size }
    }

    pub(super) fn mark_stale(&mut self) {
        self.is_fresh.fill(false);
        self.stale = self.is_fresh.len();
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.stale == 0 && !self.pixels.is_empty()
    }

    /// `data` has four bytes a pixel: red, green, blue and one to spare.
    pub(super) fn draw(&mut self, area: Rect, data: &[u8]) {
        let (left, width) = (usize::from(area.x), usize::from(area.width).max(1));
        for (y, row) in (usize::from(area.y)..self.height).zip(data.chunks_exact(4 * width)) {
            for (x, pixel) in (left..self.width).zip(row.chunks_exact(4)) {
                let place = y * self.width + x;
                self.pixels[place] = Pixel::new(pixel[0], pixel[1], pixel[2]);
                self.stale -= usize::from(!std::mem::replace(&mut self.is_fresh[place], true));
            }
        }
    }

    /// As large as the limits allow.
    pub(crate) fn to_png(&self) -> Result<Png, Box<dyn std::error::Error + Send + Sync>> {
        let mut width = self.width.min(WIDEST);
        loop {
            let height = (self.height * width).div_ceil(self.width.max(1));
            let mut scaled = Vec::new();
            if width < self.width {
                scaled.resize(width * height, Pixel::default());
                resize::new(
                    self.width,
                    self.height,
                    width,
                    height,
                    resize::Pixel::RGB8,
                    resize::Type::Triangle,
                )?
                .resize(&self.pixels, &mut scaled)?;
            }
            let pixels = if scaled.is_empty() { &self.pixels } else { &scaled };
            let channels: Vec<_> = pixels.iter().map(|pixel| [pixel.r, pixel.g, pixel.b]).collect();
            let mut bytes = Vec::new();
            let mut encoder = png::Encoder::new(&mut bytes, width.try_into()?, height.try_into()?);
            encoder.set_color(png::ColorType::Rgb);
            encoder.write_header()?.write_image_data(channels.as_flattened())?;
            if bytes.len() <= LARGEST_PNG {
                return Ok(Png { bytes, width, height });
            }
            width = width * 3 / 4;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_screen_is_fresh_once_every_pixel_has_come() {
        let (mut screen, row) = (Screen::new(2, 2), |y| Rect { x: 0, y, width: 2, height: 1 });
        for y in [0, 0, 9] {
            screen.draw(row(y), &[7; 8]);
            assert!(!screen.is_fresh());
        }
        screen.draw(row(1), &[7; 8]);
        assert!(screen.is_fresh());
        screen.mark_stale();
        assert!(!screen.is_fresh());
    }

    #[test]
    fn a_wide_screen_is_scaled_down_and_a_noisy_one_further() {
        let plain = Screen::new(1920, 90).to_png().unwrap();
        assert_eq!((plain.width, plain.height), (1280, 60));

        let (mut noisy, mut state) = (Screen::new(640, 480), 1_u32);
        for pixel in &mut noisy.pixels {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let [red, green, blue, _] = state.to_be_bytes();
            *pixel = Pixel::new(red, green, blue);
        }
        let png = noisy.to_png().unwrap();
        assert!(png.bytes.len() <= LARGEST_PNG && (png.width, png.height) == (480, 360), "{}", png.width);
    }
}
